-- Runs the buffer's script for a few steps, and shows what became of each parameter.

local listing = require("torchleaf.listing")

local M = {}

local function start(client, buffer, args)
  vim.b[buffer].torchleaf_arguments = args
  vim.api.nvim_buf_call(buffer, function()
    vim.cmd("silent update")
  end)
  local function say(text)
    vim.notify(("torchleaf: %s (:Torchleaf cancel stops it)"):format(text))
  end
  say("observing")
  local token = "torchleaf/observe/" .. vim.uv.hrtime()
  vim.api.nvim_create_autocmd("LspProgress", {
    group = vim.api.nvim_create_augroup("torchleaf-observe", {}),
    callback = function(event)
      local progress = event.data.params
      if progress.token == token and progress.value.kind == "report" then
        say(progress.value.message)
      elseif progress.token == token and progress.value.kind == "end" then
        vim.api.nvim_echo({}, false, {})
      end
    end,
  })
  local question = { uri = vim.uri_from_bufnr(buffer), args = args, steps = vim.g.torchleaf_steps }
  listing.show(
    { command = "torchleaf.observe", arguments = { question }, workDoneToken = token },
    { client_id = client.id, bufnr = buffer }
  )
end

---@param client vim.lsp.Client
---@param buffer integer
---@param args string What follows the subcommand. If there is nothing, the user is asked.
function M.run(client, buffer, args)
  if args ~= "" then
    return start(client, buffer, args)
  end
  local prompt = "Run the script with the arguments: "
  local last = vim.b[buffer].torchleaf_arguments
  vim.ui.input({ prompt = prompt, default = last, completion = "file" }, function(typed)
    if typed then
      start(client, buffer, typed)
    end
  end)
end

return M
