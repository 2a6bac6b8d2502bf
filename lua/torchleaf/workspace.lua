-- Asks the server to check every file, and lists the findings.

local windows = require("torchleaf.windows")

local M = {}

local function findings()
  return vim.tbl_filter(function(diagnostic)
    return diagnostic.source == "torchleaf" and diagnostic.severity <= vim.diagnostic.severity.WARN
  end, vim.diagnostic.get())
end

---@param client vim.lsp.Client
---@param buffer integer
function M.check(client, buffer)
  if not client.workspace_folders then
    return windows.complain("no project found; put a torchleaf.toml in its top folder, and restart")
  end
  vim.notify("torchleaf: checking the workspace (:Torchleaf cancel stops it)")
  local params = { command = "torchleaf.checkWorkspace" }
  client:request("workspace/executeCommand", params, function(problem, answer)
    if problem then
      return windows.complain(problem.message)
    end
    vim.fn.setqflist({}, " ", { title = "torchleaf", items = vim.diagnostic.toqflist(findings()) })
    vim.cmd("botright cwindow")
    vim.notify(("torchleaf: %d finding(s) in %d file(s)"):format(answer.findings, answer.files))
  end, buffer)
end

return M
