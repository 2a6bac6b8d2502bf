-- The configuration that `vim.lsp.enable("torchleaf")` finds.

local results = require("torchleaf.results")

---@type vim.lsp.Config
return {
  cmd = { require("torchleaf.program").find(), "server" },
  filetypes = { "python" },
  root_markers = { "torchleaf.toml", "pyproject.toml", "setup.py", "setup.cfg", ".git" },
  capabilities = {
    -- pyright counts only in UTF-16, and Neovim warns of a buffer whose servers count differently.
    general = { positionEncodings = { "utf-16" } },
    -- So that `:Torchleaf fix` can say why it fixes nothing.
    textDocument = { codeAction = { disabledSupport = true } },
  },
  commands = {
    ["torchleaf.probe"] = results.run,
    ["torchleaf.verifyFix"] = results.run,
  },
  on_attach = function(client, buffer)
    local hints = vim.tbl_get(client.settings, "torchleaf", "inlayHints")
    if hints ~= "off" and hints ~= false then
      vim.lsp.inlay_hint.enable(true, { bufnr = buffer })
    end
  end,
}
