local t = require("support")

vim.fn.writefile(vim.fn.readfile("train.py"), "other.py")
t.open()

local function count_in(name)
  local buffer = vim.fn.bufnr(name)
  return buffer > 0 and #vim.diagnostic.get(buffer) or 0
end

local function configure(mode)
  local client = vim.lsp.get_clients({ name = "torchleaf" })[1]
  local settings = { torchleaf = { diagnosticMode = mode } }
  client:notify("workspace/didChangeConfiguration", { settings = settings })
end

configure("workspace")
t.wait("a finding in a closed file", function()
  return count_in("other.py") == 1
end)
configure("openFiles")
t.wait("that finding to go", function()
  return count_in("other.py") == 0
end)

vim.cmd.Torchleaf("check")
t.wait("the quickfix list", function()
  return #vim.fn.getqflist() == 2
end)
vim.cmd.cclose()

-- Hints come only once the server has taken the file in as an open one.
vim.cmd.edit("other.py")
t.wait("a hint", function()
  return vim.lsp.inlay_hint.get({ bufnr = 0 })[1]
end)
t.wait_for_findings(1)
vim.cmd.bwipeout()
t.wait("the finding to be listed again", function()
  return count_in("other.py") == 1
end)

-- A buffer in no window gets its findings, and loses them when it is edited.
vim.fn.writefile(vim.fn.readfile("train.py"), "hidden.py")
local hidden = vim.fn.bufadd("hidden.py")
vim.fn.bufload(hidden)
t.wait("a finding in a hidden buffer", function()
  return #vim.lsp.get_clients({ bufnr = hidden }) == 1 and count_in("hidden.py") == 1
end)
vim.api.nvim_buf_set_lines(hidden, 2, 3, true, { "w = torch.randn(3, requires_grad=True)" })
t.wait("that finding to go", function()
  return count_in("hidden.py") == 0
end)

vim.cmd.edit("train.py")
vim.fn.writefile({ 'ignore = ["non_leaf_grad"]' }, "torchleaf.toml")
t.wait("the fault", function()
  return count_in("torchleaf.toml") == 1
end)
t.contains(t.float_after(t.command("fix")), "while a setting is wrong")

-- No folder above this file has a marker.
local said = ""
vim.notify = function(text)
  said = text
end
vim.cmd.edit(vim.fn.tempname() .. ".py")
vim.cmd.Torchleaf("check")
t.contains(said, "put a torchleaf.toml")
