local t = require("support")

local said = ""
vim.notify = function(text)
  said = text
end

vim.lsp.config("torchleaf", { settings = { torchleaf = { python = vim.env.PYTHON } } })
t.open()
local source = vim.api.nvim_get_current_buf()

vim.api.nvim_win_set_cursor(0, { 2, 0 })
vim.cmd.Torchleaf("probe")
t.wait("the refusal", function()
  return said:find("no tensor")
end)

vim.api.nvim_win_set_cursor(0, { 6, 6 })
vim.cmd.Torchleaf("slice")
t.wait("the split", function()
  return vim.api.nvim_get_current_buf() ~= source
end)
t.contains(t.text(0), "torch.randn(3, requires_grad=True).cuda()")
assert(vim.bo.filetype == "python")
local split = vim.api.nvim_get_current_win()

-- In the split, a command is about the source. Cancelling works in any buffer.
vim.cmd.Torchleaf("probe")
assert(vim.api.nvim_get_current_buf() == source)
vim.api.nvim_win_close(split, true)
vim.cmd.new()
vim.cmd.Torchleaf("cancel")
t.contains(said, "cancelled")
vim.cmd.Torchleaf("probe")
t.contains(said, "in a Python file")
vim.cmd.close()

local probed = t.float_after(t.command("probe"))
t.contains(probed, "observed on cuda:0")
t.contains(probed, "is not a leaf")
t.contains(t.float_after(vim.lsp.buf.hover), "observed on cuda:0")

vim.ui.select = function(fixes, _, choose)
  assert(#fixes == 2)
  choose(fixes[2])
end
local verified = t.float_after(t.command("verify"))
t.contains(verified, "Fix: Call `requires_grad_()` last")
assert(verified:find("Before.*is not a leaf.*After.*is a leaf"), verified)

local chosen = t.float_after(function()
  t.code_action("Probe")
end)
t.contains(chosen, "observed on cuda:0")

-- The buffer keeps its arguments.
t.contains(t.float_after(t.command("probe --width 8")), "arguments were `--width 8`")
t.contains(t.float_after(t.command("probe")), "arguments were `--width 8`")
assert(vim.deep_equal(vim.fn.getcompletion("Torchleaf pr", "cmdline"), { "probe" }))
assert(vim.deep_equal(vim.fn.getcompletion("Torchleaf observe tr", "cmdline"), { "train.py" }))
vim.cmd.Torchleaf("cancel")
t.contains(said, "nothing is running")
vim.cmd.write()
