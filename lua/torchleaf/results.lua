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
  local args = vim.b[context.bufnr].torchleaf_arguments
  local question = vim.tbl_extend("keep", command.arguments[1], { args = args ~= "" and args or nil })
  local params = { command = command.command, arguments = { question } }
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

--- Asks which fix, if there are several.
---@param command lsp.Command
---@param context { client_id: integer, bufnr: integer }
function M.verify(command, context)
  local client = assert(vim.lsp.get_client_by_id(context.client_id))
  local question = command.arguments[1]
  vim.notify("torchleaf: finding the fixes")
  client:request("textDocument/codeAction", {
    textDocument = { uri = question.uri },
    range = { start = question.position, ["end"] = question.position },
    context = { diagnostics = {}, triggerKind = vim.lsp.protocol.CodeActionTriggerKind.Invoked },
  }, function(_, actions)
    local fixes = {}
    for _, action in ipairs(actions or {}) do
      if vim.tbl_get(action, "command", "command") == command.command then
        table.insert(fixes, action.command.arguments[1].fix)
      end
    end
    if #fixes < 2 then
      return M.run(command, context)
    end
    vim.ui.select(fixes, { prompt = "The fix to verify:" }, function(fix)
      if fix then
        question.fix = fix
        vim.cmd.redraw() -- Or the next message would wait for Enter under the menu.
        M.run(command, context)
      end
    end)
  end, context.bufnr)
end

--- From any buffer, since the user may have moved on while waiting.
function M.cancel()
  local is_running = false
  for _, client in ipairs(vim.lsp.get_clients({ name = "torchleaf" })) do
    for id, request in pairs(client.requests) do
      if request.method == "workspace/executeCommand" and request.type == "pending" then
        is_running = true
        client:cancel_request(id)
      end
    end
    -- Also what the server began by itself, such as a check of the workspace.
    for token in pairs(client.progress.pending) do
      is_running = true
      client:notify("window/workDoneProgress/cancel", { token = token })
    end
  end
  vim.api.nvim_create_augroup("torchleaf-observe", {}) -- Its last report would wipe this message.
  vim.notify(is_running and "torchleaf: the command was cancelled" or "torchleaf: nothing is running")
end

return M
