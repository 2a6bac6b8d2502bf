-- Shows the graph or the table of parameters in a split from which <CR> goes to the code.

local windows = require("torchleaf.windows")

local M = {}

local NAMESPACE = vim.api.nvim_create_namespace("torchleaf-listing")
local GROUPS = {
  strong = { "TorchleafStrong", { bold = true } },
  good = { "TorchleafGood", { link = "DiagnosticOk" } },
  bad = { "TorchleafBad", { link = "DiagnosticError" } },
  caution = { "TorchleafCaution", { link = "DiagnosticWarn" } },
  faint = { "TorchleafFaint", { link = "Comment" } },
}

--- The keys that open what is folded into a line's node.
local function opens_of(answer, line)
  return answer.nodes and type(line.node) == "number" and answer.nodes[line.node + 1].opens or {}
end

local function fill(buffer, answer)
  -- Each time, since a change of colour scheme clears them.
  for _, group in pairs(GROUPS) do
    vim.api.nvim_set_hl(0, group[1], vim.tbl_extend("error", group[2], { default = true }))
  end
  local texts, marks, seen = {}, {}, {}
  for row, line in ipairs(answer.lines) do
    texts[row] = ""
    for _, part in ipairs(line.parts) do
      local start, group = #texts[row], GROUPS[part[2]]
      texts[row] = texts[row] .. part[1]
      if group then
        table.insert(marks, { row - 1, start, { end_col = #texts[row], hl_group = group[1] } })
      end
    end
    if #opens_of(answer, line) > 0 and not seen[line.node] then
      seen[line.node], texts[row] = true, texts[row] .. "  [+]"
    end
  end
  vim.api.nvim_buf_set_lines(buffer, 0, -1, true, texts)
  for _, mark in ipairs(marks) do
    vim.api.nvim_buf_set_extmark(buffer, NAMESPACE, unpack(mark))
  end
  vim.bo[buffer].modifiable = false
end

--- Takes the place of the one of its kind that this tab already shows, if there is one.
local function open(buffer, height, filetype)
  height = math.min(height, math.floor(vim.o.lines * 0.6))
  for _, window in ipairs(vim.api.nvim_tabpage_list_wins(0)) do
    if vim.bo[vim.api.nvim_win_get_buf(window)].filetype == filetype then
      vim.api.nvim_win_set_buf(window, buffer)
      vim.api.nvim_win_set_height(window, height)
      return vim.api.nvim_set_current_win(window)
    end
  end
  vim.api.nvim_open_win(buffer, true, { split = "below", height = height })
end

---@param refold fun(keys: string[]?) Asks again, with these folds open too, or with none.
local function present(answer, encoding, origin, kind, refold)
  local filetype = "torchleaf-" .. kind
  local buffer = vim.api.nvim_create_buf(false, true)
  fill(buffer, answer)
  open(buffer, #answer.lines + 1, filetype)
  local window = vim.wo[0][0]
  window.number, window.relativenumber = false, false
  window.wrap, window.linebreak, window.breakindent = true, true, true
  local folds = answer.nodes and "   zo opens a [+]   zM folds all" or ""
  window.statusline = (" torchleaf %s   <CR> goes to the code%s   q closes"):format(kind, folds)
  vim.bo[buffer].bufhidden = "wipe"
  vim.bo[buffer].filetype = filetype
  vim.b[buffer].torchleaf_origin = origin

  vim.keymap.set("n", "q", "<Cmd>quit<CR>", { buffer = buffer, desc = "Close the window" })
  if answer.nodes then
    vim.keymap.set("n", "zo", function()
      refold(opens_of(answer, answer.lines[vim.fn.line(".")]))
    end, { buffer = buffer, desc = "Show what is folded into this line" })
    vim.keymap.set("n", "zM", refold, { buffer = buffer, desc = "Fold everything again" })
  end
  vim.keymap.set("n", "<CR>", function()
    local node = answer.lines[vim.fn.line(".")].node
    if type(node) ~= "number" then
      return
    elseif vim.api.nvim_win_is_valid(origin) then
      vim.api.nvim_set_current_win(origin)
    else
      vim.cmd("aboveleft new")
      origin = vim.api.nvim_get_current_win()
    end
    vim.lsp.util.show_document(answer.locations[node + 1], encoding, { focus = true })
  end, { buffer = buffer, desc = "Go to this line's code" })
end

---@param command lsp.Command
---@param context { client_id: integer, bufnr: integer }
function M.show(command, context)
  local client = assert(vim.lsp.get_client_by_id(context.client_id))
  local origin = vim.api.nvim_get_current_win()
  local question = command.arguments[1]

  local function ask(row)
    client:request("workspace/executeCommand", command, function(problem, answer)
      if problem then
        return windows.complain(problem.message)
      end
      present(answer, client.offset_encoding, origin, command.command:match("%w+$"), function(keys)
        question.open = keys and vim.list_extend(question.open or {}, keys)
        ask(vim.fn.line("."))
      end)
      vim.fn.cursor(row, 1)
    end, context.bufnr)
  end

  ask(1)
end

return M
