-- What the scenarios share. Each runs in a folder that holds train.py, and fails by raising.

local M = {}

local PATIENCE_MS = 90000

-- With no input to read, a menu would end Neovim with status 0.
vim.ui.select = function(items)
  error("an unexpected menu: " .. vim.inspect(items))
end

function M.wait(what, condition)
  local found
  vim.wait(PATIENCE_MS, function()
    found = condition()
    return found and true or false
  end, 20)
  return assert(found, "waited in vain for " .. what)
end

function M.text(buffer)
  return table.concat(vim.api.nvim_buf_get_lines(buffer, 0, -1, true), "\n")
end

function M.contains(text, part)
  assert(text:find(part, 1, true), ("%q is not in:\n%s"):format(part, text))
end

function M.findings()
  return vim.tbl_filter(function(diagnostic)
    return diagnostic.source == "torchleaf"
  end, vim.diagnostic.get(0))
end

function M.wait_for_findings(count)
  M.wait(count .. " finding(s)", function()
    return #M.findings() == count
  end)
  return M.findings()
end

--- Opens train.py as a user would, and gives its one finding.
function M.open()
  vim.cmd("filetype on")
  vim.lsp.enable("torchleaf")
  vim.cmd.edit("train.py")
  return M.wait_for_findings(1)[1]
end

--- The text of the float that `action` opens, which is then closed.
function M.float_after(action)
  action()
  local window = M.wait("a float", function()
    local found = vim.b.lsp_floating_preview
    return found and vim.api.nvim_win_is_valid(found) and found
  end)
  local text = M.text(vim.api.nvim_win_get_buf(window))
  vim.api.nvim_win_close(window, true)
  return text
end

function M.command(name)
  return function()
    vim.cmd.Torchleaf(name)
  end
end

function M.code_action(title)
  vim.lsp.buf.code_action({
    apply = true,
    filter = function(action)
      return vim.startswith(action.title, title)
    end,
  })
end

function M.health()
  vim.cmd("checkhealth torchleaf")
  M.wait("the report", function()
    return vim.bo.filetype == "checkhealth" and (M.text(0):find("Probes run in") or M.text(0):find("No server"))
  end)
  return M.text(0)
end

return M
