vim.api.nvim_create_user_command("Torchleaf", function(call)
  require("torchleaf.commands").run(call.args)
end, {
  nargs = "?",
  desc = "Check the workspace, apply safe fixes, or draw or probe the tensor at the cursor",
  complete = function(typed, line, cursor)
    return require("torchleaf.commands").complete(typed, line:sub(1, cursor))
  end,
})
