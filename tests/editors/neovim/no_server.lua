local t = require("support")

local said
vim.notify = function(text)
  said = text
end

vim.cmd.edit("train.py")
vim.cmd.Torchleaf("probe")
t.contains(said, "not attached")
vim.cmd.Torchleaf("prob")
t.contains(said, "cancel, check, fix, graph, observe, params, probe, slice, verify")
assert(vim.deep_equal(vim.fn.getcompletion("Torchleaf s", "cmdline"), { "slice" }))

vim.lsp.config("torchleaf", { cmd = { "not-installed", "server" } })
t.contains(t.health(), "`not-installed` is not installed")

-- Plugin managers make the tags. Here that is done in a copy, to leave the repository as it is.
vim.fn.mkdir("doc")
assert(vim.uv.fs_copyfile(vim.env.PLUGIN .. "/doc/torchleaf.txt", "doc/torchleaf.txt"))
vim.cmd.helptags("doc")
vim.opt.runtimepath:append(vim.fn.getcwd())
for _, tag in ipairs({ ":Torchleaf", "torchleaf-graph", "torchleaf-install", "torchleaf-python" }) do
  vim.cmd.help(tag)
  t.contains(vim.api.nvim_get_current_line(), "*" .. tag .. "*")
end
