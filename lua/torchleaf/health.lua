-- `:checkhealth torchleaf`

local health = vim.health
local M = {}

local PATIENCE_MS = 30000

local function check_program(command)
  if type(command) ~= "table" then
    return health.info("`cmd` is a function, so the program is not checked")
  end
  if vim.fn.executable(command[1]) == 0 then
    local root = require("torchleaf.program").plugin_root
    return health.error(("`%s` is not installed, or not on PATH"):format(command[1]), {
      ("In %s, run: python3 -m venv .venv && .venv/bin/pip install ."):format(root),
      "Or set `cmd`: see :help torchleaf-install",
    })
  end
  local asked = vim.list_slice(command)
  asked[#asked] = "--version" -- In place of "server".
  local done = vim.system(asked, { text = true }):wait(PATIENCE_MS)
  if done.code == 0 then
    health.ok(("%s (%s)"):format(vim.trim(done.stdout), vim.fn.exepath(command[1])))
  else
    health.error(("`%s` failed: %s"):format(table.concat(asked, " "), vim.trim(done.stderr)))
  end
end

local function check_clients()
  local clients = vim.lsp.get_clients({ name = "torchleaf" })
  for _, client in ipairs(clients) do
    local count = vim.tbl_count(client.attached_buffers)
    health.ok(("Running in %s, for %d buffer(s)"):format(client.root_dir or "no project", count))
  end
  if #clients == 0 then
    health.warn("No server is running", 'Call `vim.lsp.enable("torchleaf")` and open a Python file')
  end
end

local function check_python(client)
  local buffer = next(client.attached_buffers)
  local uri = buffer and vim.uri_from_bufnr(buffer) or ""
  local params = { command = "torchleaf.python", arguments = { { uri = uri } } }
  local reply = client:request_sync("workspace/executeCommand", params, PATIENCE_MS, buffer)
  local answer = reply and reply.result or {}
  if type(answer.problem) == "string" then
    health.warn(answer.problem)
  end
  if type(answer.python) == "string" then
    health.info(("Probes run in `%s`: see :help torchleaf-python"):format(answer.python))
  end
end

function M.check()
  health.start("torchleaf")
  if vim.fn.has("nvim-0.11") == 0 then
    return health.error("Neovim 0.11 or later is needed")
  end
  local config = vim.lsp.config.torchleaf
  check_program(config.cmd)
  check_clients()
  vim.iter(vim.lsp.get_clients({ name = "torchleaf" })):each(check_python)
end

return M
