/** A panel's page. It holds nothing of the user's: what it shows comes later, as a message. */

import { randomUUID } from "node:crypto";
import * as vscode from "vscode";

export function page(webview: vscode.Webview, media: vscode.Uri, kind: string): string {
  const nonce = randomUUID();
  const address = (name: string) => webview.asWebviewUri(vscode.Uri.joinPath(media, name));
  const policy = [
    "default-src 'none'",
    "base-uri 'none'",
    `style-src ${webview.cspSource}`,
    `script-src 'nonce-${nonce}'`,
  ];
  return `<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy.join("; ")}">
<link rel="stylesheet" href="${address(`${kind}.css`)}">
<title>torchleaf</title>
</head>
<body>
<p id="problem" role="status" hidden></p>
<main id="picture"></main>
<script nonce="${nonce}" src="${address(`${kind}.js`)}"></script>
</body>
</html>`;
}
