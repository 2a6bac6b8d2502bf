local t = require("support")

local said = ""
vim.notify = function(text)
  said = text
end

t.open()
local source = vim.api.nvim_get_current_win()

vim.cmd.Torchleaf("params")
t.wait("the refusal", function()
  return said:find("no model or optimised tensor is known")
end)

vim.api.nvim_buf_set_lines(0, 0, -1, true, vim.split(vim.env.MODEL, "\n"))
vim.cmd.Torchleaf("params")
t.wait("the table", function()
  return vim.bo.filetype == "torchleaf-params"
end)
t.contains(t.text(0), "net (line 4): 2 will not learn (2 cut off), 2 learn")
assert(vim.fn.search("cut off  ") > 0)
assert(vim.inspect_pos().extmarks[1].opts.hl_group == "TorchleafBad")

vim.cmd.normal(vim.keycode("<CR>"))
assert(vim.api.nvim_get_current_win() == source)
assert(vim.deep_equal(vim.api.nvim_win_get_cursor(0), { 6, 9 }))
