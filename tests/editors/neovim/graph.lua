local t = require("support")

local said = ""
vim.notify = function(text)
  said = text
end

-- A command waits for a server that is still starting.
vim.cmd("filetype on")
vim.lsp.enable("torchleaf")
vim.cmd.edit("train.py")
vim.cmd.Torchleaf("graph")
t.wait("an answer", function()
  return said ~= ""
end)
t.contains(said, "no tensor is known")
local source = vim.api.nvim_get_current_win()

local function draw(line, column)
  vim.api.nvim_set_current_win(source)
  vim.api.nvim_win_set_cursor(0, { line, column })
  vim.cmd.Torchleaf("graph")
end

local function tree()
  t.wait("the graph", function()
    return vim.bo.filetype == "torchleaf-graph"
  end)
  return t.text(0)
end

vim.cmd.Torchleaf()
t.contains(said, "name one of cancel, check, fix, graph")

draw(1, 0)
t.wait("the refusal", function()
  return said:find("no tensor is known")
end)

draw(6, 6)
t.contains(tree(), "w = (...).cuda()  (line 3, cuda)  <- this tensor")
assert(vim.fn.search("leaf lost") > 0)
assert(vim.inspect_pos().extmarks[1].opts.hl_group == "TorchleafBad")

assert(vim.fn.search("loss = ") > 0)
vim.cmd.normal(vim.keycode("<CR>"))
assert(vim.api.nvim_get_current_win() == source)
assert(vim.deep_equal(vim.api.nvim_win_get_cursor(0), { 4, 7 }))

vim.api.nvim_buf_set_lines(0, 2, 3, true, { "w = torch.randn(3, requires_grad=True)" })
draw(3, 0)
assert(not tree():find("leaf lost"))
t.contains(tree(), "`.grad` lands here, from line 5")
assert(#vim.api.nvim_list_wins() == 2)
vim.cmd.normal("q")
assert(#vim.api.nvim_list_wins() == 1)

vim.api.nvim_buf_set_lines(0, 3, 4, true, {
  "def square(x):",
  "    inner = x * x",
  "    return inner.sum()",
  "loss = square(w)",
})
draw(7, 0)
t.contains(tree(), "[+]")
assert(vim.fn.search("loss = ") > 0)
vim.cmd.normal("zo")
t.wait("the fold to open", function()
  return t.text(0):find("inner = x * x", 1, true)
end)
vim.cmd.normal("zM")
t.wait("the fold to close", function()
  return not t.text(0):find("inner")
end)
