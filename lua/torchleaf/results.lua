-- Asks the server for a probe, and shows its answer.

local windows = require("torchleaf.windows")

local M = {}

local function describe(answer, lead)
  local lines = { ("**%s** %s"):format(lead, answer.summary) }
  vim.list_extend(lines, answer.notes)
  vim.list_extend(lines, { answer.contradiction })
  for _, substitution in ipairs(answer.substitutions) do
    table.insert(lines, "- " .. substitution)
  end
  return table.concat(lines, "\n")
end

local function report(answer)
  if not answer.fix then
    return describe(answer, "Probe")
  end
  local before, after = describe(answer.before, "Before:"), describe(answer.after, "After:")
  return table.concat({ "Fix: " .. answer.fix, before, after }, "\n\n")
end

--- Has the signature of an entry in `vim.lsp.commands`, so that code actions come here too.
---@param command lsp.Command
---@param context { client_id: integer, bufnr: integer }
function M.run(command, context)
  local client = assert(vim.lsp.get_client_by_id(context.client_id))
  local wants_slice = command.arguments[1].showSlice
  if not wants_slice then
    vim.notify("torchleaf: asking torch (:Torchleaf cancel stops it)")
  end
  local params = { command = command.command, arguments = command.arguments }
  client:request("workspace/executeCommand", params, function(problem, answer)
    vim.api.nvim_echo({}, false, {})
    if problem then
      return windows.complain(problem.message)
    end
    -- Some versions of Neovim give JSON's null as `vim.NIL`, which is true.
    answer = vim.json.decode(vim.json.encode(answer), { luanil = { object = true } })
    if wants_slice and answer.slice ~= "" then
      windows.split(answer.slice)
    else
      windows.float(vim.split(report(answer), "\n"), "markdown")
    end
  end, context.bufnr)
end

---@param client vim.lsp.Client
function M.cancel(client)
  for id, request in pairs(client.requests) do
    if request.method == "workspace/executeCommand" and request.type == "pending" then
      client:cancel_request(id)
      vim.notify("torchleaf: the command was cancelled")
    end
  end
  -- Also what the server began by itself, such as a check of the workspace.
  for token in pairs(client.progress.pending) do
    client:notify("window/workDoneProgress/cancel", { token = token })
  end
end

return M
