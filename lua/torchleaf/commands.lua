-- The subcommands of `:Torchleaf`.

local listing = require("torchleaf.listing")
local observe = require("torchleaf.observe")
local results = require("torchleaf.results")
local windows = require("torchleaf.windows")
local workspace = require("torchleaf.workspace")

local M = {}

local function at_cursor(run, name, options)
  return function(client, buffer)
    local place = vim.lsp.util.make_position_params(0, client.offset_encoding)
    local argument = { uri = place.textDocument.uri, position = place.position }
    run(
      { command = name, arguments = { vim.tbl_extend("error", argument, options or {}) } },
      { client_id = client.id, bufnr = buffer }
    )
  end
end

local function text_of(buffer)
  return table.concat(vim.api.nvim_buf_get_lines(buffer, 0, -1, true), "\n") .. "\n"
end

local function fix_all(client, buffer)
  local start = { line = 0, character = 0 }
  local tick = vim.b[buffer].changedtick
  client:request("textDocument/codeAction", {
    textDocument = vim.lsp.util.make_text_document_params(buffer),
    range = { start = start, ["end"] = start },
    context = { diagnostics = {}, only = { "source.fixAll.torchleaf" } },
  }, function(problem, actions)
    if problem then
      return windows.complain(problem.message)
    elseif not vim.api.nvim_buf_is_loaded(buffer) or vim.b[buffer].changedtick ~= tick then
      return windows.complain("the text changed while the fixes were checked, so none was applied")
    elseif not (actions and actions[1]) then
      return windows.float({ "There is no safe fix to apply here." }, "markdown")
    elseif actions[1].disabled then
      return windows.float({ actions[1].disabled.reason }, "markdown")
    end
    local before = text_of(buffer)
    vim.lsp.util.apply_workspace_edit(actions[1].edit, client.offset_encoding)
    local diff = (vim.text.diff or vim.diff)(before, text_of(buffer))
    windows.float(vim.split(diff, "\n", { trimempty = true }), "diff")
  end, buffer)
end

local SUBCOMMANDS = {
  cancel = results.cancel,
  check = workspace.check,
  fix = fix_all,
  graph = at_cursor(listing.show, "torchleaf.graph"),
  observe = observe.run,
  params = at_cursor(listing.show, "torchleaf.params"),
  probe = at_cursor(results.run, "torchleaf.probe"),
  slice = at_cursor(results.run, "torchleaf.probe", { showSlice = true }),
  verify = at_cursor(results.run, "torchleaf.verifyFix"),
}

---@param typed string
---@return string[]
function M.complete(typed)
  local names = vim.tbl_filter(function(name)
    return vim.startswith(name, typed)
  end, vim.tbl_keys(SUBCOMMANDS))
  table.sort(names)
  return names
end

---@param line string
function M.run(line)
  local name, rest = vim.trim(line):match("^(%S*)%s*(.*)$")
  local subcommand = SUBCOMMANDS[name]
  local buffer = vim.api.nvim_get_current_buf()
  local client = vim.lsp.get_clients({ name = "torchleaf", bufnr = buffer })[1]
  if not subcommand then
    local problem = name == "" and "name one of " or ("`%s` is not one of "):format(name)
    windows.complain(problem .. table.concat(M.complete(""), ", "))
  elseif rest ~= "" and name ~= "observe" then
    windows.complain(("`%s` takes no arguments"):format(name))
  elseif not client then
    windows.complain("the server is not attached to this buffer; see :checkhealth torchleaf")
  else
    subcommand(client, buffer, rest)
  end
end

return M
