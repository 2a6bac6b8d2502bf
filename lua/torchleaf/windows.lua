-- The three ways in which an answer is shown.

local M = {}

--- At the cursor. It closes when the cursor moves, and CTRL-W w enters it.
---@param lines string[]
---@param filetype string
function M.float(lines, filetype)
  -- After an edit of ours, whose own CursorMoved would close it at once.
  vim.schedule(function()
    vim.lsp.util.open_floating_preview(lines, filetype, { border = "rounded", max_width = 100 })
  end)
end

--- A scratch buffer, which `:write FILE` keeps.
---@param script string
function M.split(script)
  local buffer = vim.api.nvim_create_buf(false, true)
  vim.api.nvim_buf_set_lines(buffer, 0, -1, true, vim.split(script, "\n", { trimempty = true }))
  vim.b[buffer].torchleaf_origin = vim.api.nvim_get_current_win()
  vim.api.nvim_open_win(buffer, true, { split = "below" })
  vim.bo[buffer].bufhidden = "wipe"
  vim.bo[buffer].filetype = "python"
end

---@param text string
function M.complain(text)
  vim.notify("torchleaf: " .. text, vim.log.levels.WARN)
end

return M
