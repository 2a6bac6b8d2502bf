-- The subcommands of `:Torchleaf`.

local listing = require("torchleaf.listing")
local observe = require("torchleaf.observe")
local results = require("torchleaf.results")
local windows = require("torchleaf.windows")
local workspace = require("torchleaf.workspace")

local M = {}

local START_MS = 20000
local TAKE_ARGUMENTS = { observe = true, probe = true, verify = true }

local function at_cursor(run, name, options)
  return function(client, buffer, args)
    if args ~= "" then
      vim.b[buffer].torchleaf_arguments = args
    end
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
  verify = at_cursor(results.verify, "torchleaf.verifyFix"),
}

local function names()
  local found = vim.tbl_keys(SUBCOMMANDS)
  table.sort(found)
  return found
end

---@param line string The command line up to the cursor.
---@return string[]
function M.complete(typed, line)
  local name = line:match("Torch%a*%s+(%S+)%s")
  if name then
    return TAKE_ARGUMENTS[name] and vim.fn.getcompletion(typed, "file") or {}
  end
  return vim.tbl_filter(function(one)
    return vim.startswith(one, typed)
  end, names())
end

--- Waits for one that is still starting.
local function client_of(buffer)
  local function find(is_starting)
    return vim.lsp.get_clients({ name = "torchleaf", bufnr = buffer, _uninitialized = is_starting })[1]
  end
  vim.wait(START_MS, function()
    return find(false) ~= nil or find(true) == nil
  end, 20)
  return find(false)
end

---@param line string
function M.run(line)
  local name, rest = vim.trim(line):match("^(%S*)%s*(.*)$")
  if not SUBCOMMANDS[name] then
    local problem = name == "" and "name one of " or ("`%s` is not one of "):format(name)
    return windows.complain(problem .. table.concat(names(), ", "))
  elseif rest ~= "" and not TAKE_ARGUMENTS[name] then
    return windows.complain(("`%s` takes no arguments"):format(name))
  elseif name == "cancel" then
    return results.cancel()
  end
  -- In one of our splits, a command is about the code that the split was opened from.
  local origin = vim.b.torchleaf_origin
  if origin and vim.api.nvim_win_is_valid(origin) then
    vim.api.nvim_set_current_win(origin)
  end
  local buffer = vim.api.nvim_get_current_buf()
  local client = client_of(buffer)
  if client then
    SUBCOMMANDS[name](client, buffer, rest)
  elseif vim.bo[buffer].filetype ~= "python" then
    windows.complain("put the cursor in a Python file first")
  else
    windows.complain("the server is not attached to this buffer; see :checkhealth torchleaf")
  end
end

return M
