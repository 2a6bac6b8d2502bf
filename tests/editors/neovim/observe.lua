local t = require("support")

local said = {}
vim.notify = function(text)
  table.insert(said, text)
end
local function has_said(part)
  return table.concat(said, "\n"):find(part, 1, true)
end

vim.lsp.config("torchleaf", { settings = { torchleaf = { python = vim.env.PYTHON } } })
t.open()
local source = vim.api.nvim_get_current_win()
vim.api.nvim_buf_set_lines(0, 0, -1, true, vim.split(vim.env.SCRIPT, "\n", { trimempty = true }))
t.wait_for_findings(0)

vim.cmd("Torchleaf observe 'never ends'")
t.wait("progress", function()
  return has_said("1 of 3 steps")
end)
vim.cmd.Torchleaf("cancel")
local process = tonumber(vim.fn.readfile("pid")[1])
t.wait("the script's end", function()
  return not vim.uv.kill(process, 0)
end)

vim.ui.input = function(options, answer)
  assert(options.default == "'never ends'")
  answer("round")
end
vim.cmd.Torchleaf("observe")
t.wait("the table", function()
  return vim.bo.filetype == "torchleaf-observe"
end)
t.contains(t.text(0), "The script was stopped after 3 optimizer steps")
assert(vim.fn.search("zero gradient  zero") > 0)
vim.cmd.normal(vim.keycode("<CR>"))
assert(vim.api.nvim_get_current_win() == source and vim.fn.line(".") == 8)

assert(t.wait_for_findings(1)[1].code == "zero-gradient")
vim.api.nvim_win_set_cursor(0, { 8, 4 })
t.contains(t.float_after(vim.lsp.buf.hover), "shape `[5, 2]`")
vim.api.nvim_buf_set_lines(0, 0, 0, true, { "pass" })
t.wait_for_findings(0)
