"""The grammar of generated programs. `<name>` is replaced by one of that name's forms.

`<t>` is a tensor, `<v>` a variable that holds one, and `<new>` a variable to bind. Most sizes are
1 or 2, so that most operands fit each other.
"""

from __future__ import annotations


def _forms(text: str) -> list[str]:
    return [
        form.strip() for line in text.splitlines() for form in line.split(" ; ") if form.strip()
    ]


_GRAMMAR = {
    "expression": """
        <factory> ; <factory> ; <wrapped> ; <unary> ; <unary> ; <binary> ; <binary> ; <binary>
        <reduction> ; <view> ; <view> ; <indexed> ; <move> ; <move> ; <move> ; <cast> ; <cast>
        <cut> ; <joined> ; <applied> ; <applied> ; <held> ; <v> ; <in place>
    """,
    "shape": "(2, 2) ; (2, 2) ; (2, 2) ; (2,) ; (1, 2) ; (2, 2, 2) ; ()",
    "flag": "True ; True ; False",
    "number": "2 ; 0.5 ; 1 ; 3.0",
    "dim": "0 ; -1 ; 1",
    "device": """
        "cuda" ; "cuda" ; "cpu" ; "cuda:0" ; "cuda:1" ; device ; device ; device ; <v>.device
        torch.device("cuda") ; torch.device("cpu") ; torch.device("cuda", 1) ; 0 ; "cpu:0"
    """,
    "dtype": """
        torch.float32 ; torch.float32 ; torch.float64 ; torch.float64 ; torch.float16 ; dtype
        torch.bfloat16 ; torch.int64 ; torch.bool ; torch.complex64 ; <v>.dtype ; torch.int32
    """,
    "options": """
        requires_grad=True ; requires_grad=True ; requires_grad=<flag> ; device=<device>
        dtype=<dtype> ; device=<device>, requires_grad=True ; dtype=<dtype>, requires_grad=True
        device=<device>, dtype=<dtype>, requires_grad=<flag>
    """,
    "factory": """
        torch.randn(2, 2) ; torch.randn(2, 2, <options>) ; torch.rand(<shape>, <options>)
        torch.zeros(<shape>, <options>) ; torch.ones(<shape>, <options>) ; torch.eye(2, <options>)
        torch.full(<shape>, <number>, <options>) ; torch.arange(2) ; torch.arange(2.0, <options>)
        torch.linspace(0, 1, 2, <options>) ; torch.randint(0, 2, <shape>) ; torch.randperm(2)
        torch.tensor([[1.0, 2.0], [3.0, 4.0]], <options>) ; torch.tensor(<number>)
        torch.tensor([0, 1]) ; torch.tensor([True, False]) ; torch.tensor(<t>)
        torch.zeros_like(<t>) ; torch.randn_like(<t>, <options>) ; torch.ones_like(<t>, <options>)
        torch.full_like(<t>, <number>) ; <t>.new_zeros(<shape>) ; <t>.new_ones(2, <options>)
        <t>.new_tensor([1.0, 2.0]) ; <t>.new_full(<shape>, 1) ; <t>.new(2, 2).zero_()
        torch.Tensor([[1, 2], [3, 4]]) ; torch.FloatTensor([1, 2]) ; torch.LongTensor([0, 1])
        torch.cuda.FloatTensor([1, 2]) ; torch.from_numpy(np.ones((2, 2))) ; torch.Tensor(<t>)
        torch.as_tensor([1.0, 2.0], device=<device>) ; torch.normal(0.0, 1.0, (2, 2))
        torch.tensor(np.zeros(2, dtype=np.float32), <options>) ; torch.tensor(<t>.sum().item())
    """,
    "wrapped": """
        Variable(<t>) ; Variable(<t>, requires_grad=<flag>) ; nn.Parameter(<t>) ; nn.Parameter(<t>)
        nn.Parameter(<t>, requires_grad=<flag>) ; torch.as_tensor(<t>) ; torch.asarray(<t>)
        torch.as_tensor(<t>, dtype=<dtype>) ; torch.as_tensor(<t>, device=<device>)
        copy.deepcopy(<t>) ; copy.copy(<t>) ; <t>.requires_grad_() ; <t>.requires_grad_(<flag>)
    """,
    "unary": """
        (-<t>) ; (+<t>) ; (~<t>) ; abs(<t>) ; <t>.exp() ; torch.sin(<t>) ; <t>.tanh() ; <t>.abs()
        torch.sigmoid(<t>) ; F.relu(<t>) ; F.gelu(<t>) ; F.softmax(<t>, dim=<dim>) ; <t>.sqrt()
        <t>.clamp(0, 1) ; <t>.clamp(min=0.5) ; <t>.round() ; <t>.sign() ; <t>.clone() ; <t>.clone()
        <t>.cumsum(<dim>) ; F.dropout(<t>, 0.5) ; F.dropout(<t>, 0.5, training=False) ; <t>.tril()
        F.normalize(<t>, dim=-1) ; <t>.isnan() ; <t>.flip(0) ; <t>.repeat(1, 1) ; <t>.conj()
        F.log_softmax(<t>, -1) ; <t>.pow(2) ; <t>.roll(1) ; F.pad(<t>, (0, 0)) ; <t>.argsort()
    """,
    "operator": "+ ; + ; - ; * ; * ; / ; ** ; // ; % ; > ; == ; <=",
    "binary": """
        (<t> <operator> <t>) ; (<t> <operator> <t>) ; (<t> <operator> <number>) ; (<t> @ <t>)
        (<number> <operator> <t>) ; (<t> * <number>) ; (<t> & <t>) ; torch.add(<t>, <t>, alpha=2)
        torch.maximum(<t>, <t>) ; torch.where(<t> > 0, <t>, <t>) ; torch.where(<t> > 0, <t>, 0.0)
        <t>.mm(<t>) ; F.mse_loss(<t>, <t>) ; F.linear(<t>, <t>) ; torch.lerp(<t>, <t>, 0.5)
        torch.einsum("ij,jk->ik", <t>, <t>) ; <t>.masked_fill(<t> > 0, 0) ; <t>.mul(<t>)
        F.cross_entropy(<t>, <t>.argmax(-1)) ; <t>.gather(0, <t>.argsort(0))
        torch.div(<t>, <t>, rounding_mode="floor") ; (<t> * <t>.sum().item())
    """,
    "reduction": """
        <t>.sum() ; <t>.mean() ; <t>.sum(<dim>) ; <t>.mean(<dim>, keepdim=True) ; <t>.max()
        <t>.max(<dim>)[0] ; <t>.max(<dim>).indices ; <t>.argmax() ; <t>.norm() ; <t>.std()
        <t>.sort().values ; <t>.topk(1)[1] ; <t>.any() ; torch.logsumexp(<t>, 0) ; <t>.prod()
        torch.sum(<t>, dtype=<dtype>)
    """,
    "view": """
        <t>.view(2, 2) ; <t>.view(-1, 2) ; <t>.reshape(2, -1) ; <t>.t() ; <t>.T ; <t>.squeeze()
        <t>.transpose(0, -1) ; <t>.unsqueeze(0) ; <t>.expand(2, 2) ; <t>.flatten() ; <t>.real
        <t>.flatten(1) ; <t>.contiguous() ; <t>.permute(1, 0) ; <t>.view_as(<t>) ; <t>.diagonal()
        <t>.narrow(0, 0, 1) ; <t>.chunk(2)[0] ; <t>.unbind()[0] ; <t>.split(1)[0]
        torch.atleast_2d(<t>) ; <t>.expand_as(<t>)
    """,
    "index": """
        0 ; -1 ; : ; ... ; :1 ; :, 0 ; None ; 0, 1 ; ..., :2 ; [0, 1] ; <v> > 0 ; <v>.argmax() % 2
        torch.tensor([1, 0])
    """,
    "indexed": "<t>[<index>]",
    "move": """
        <t>.to(<device>) ; <t>.to(<device>) ; <t>.to(device) ; <t>.cuda() ; <t>.cuda() ; <t>.cpu()
        <t>.cuda(1) ; <t>.to(<device>, <dtype>) ; <t>.to(device=<device>, dtype=<dtype>)
        <t>.to(<t>) ; <t>.to(<device>, non_blocking=True) ; <t>.to(<device>, copy=True)
    """,
    "cast": """
        <t>.float() ; <t>.float() ; <t>.double() ; <t>.half() ; <t>.long() ; <t>.bool()
        <t>.to(<dtype>) ; <t>.to(dtype=<dtype>) ; <t>.type(<dtype>) ; <t>.type_as(<t>)
        <t>.type(torch.FloatTensor) ; <t>.type(torch.cuda.DoubleTensor) ; <t>.type(<v>.type())
    """,
    "cut": "<t>.detach() ; <t>.detach() ; <t>.data ; <t>.detach().clone() ; <v>.grad.clone()",
    "joined": """
        torch.cat([<t>, <t>])[:2] ; torch.stack([<t>, <t>]) ; torch.stack((<t>, <t>)).mean(0)
        sum([<t>, <t>]) ; torch.stack(items).sum(0) ; sum(items) ; torch.cat([<t>], dim=<dim>)
    """,
    "module": "net ; net ; layer ; layer ; model",
    "applied": "<module>(<t>) ; <module>(<t>.to(device)) ; <call>",
    "held": """
        items[0] ; items[-1] ; table["k"] ; table.get("j", <t>) ; box.item ; model.weight
        model.scale ; model.plain ; model.inner.bias ; next(<module>.parameters()) ; net[0].weight
    """,
    "in place": """
        <v>.add_(<t>) ; <v>.mul_(<number>) ; <v>.copy_(<t>) ; <v>.zero_() ; <v>.relu_()
        <v>.clamp_(0, 1) ; <v>.normal_() ; <v>.fill_(1) ; <v>.unsqueeze_(0) ; <v>.t_()
        <v>.detach_() ; <v>[0].add_(<t>.sum()) ; <v>.view(-1).mul_(<t>.mean()) ; <v>.data.add_(<t>)
        <v>.detach().sub_(<t>) ; F.relu(<v>, inplace=True) ; nn.init.uniform_(<v>)
        <v>.masked_fill_(<v> > 0, 0) ; torch.add(<t>, <t>, out=<v>) ; <v>.addcmul_(<t>, <t>)
    """,
    "layer": """
        nn.Linear(2, 2) ; nn.Linear(2, 2, bias=False) ; nn.Linear(2, 2, device=<device>) ; nn.ReLU()
        nn.Linear(2, 2, dtype=torch.float64) ; nn.Tanh() ; nn.LayerNorm(2) ; nn.BatchNorm1d(2)
        nn.Dropout(0.5) ; nn.Identity() ; nn.Flatten() ; nn.Conv1d(2, 2, 1) ; nn.Embedding(2, 2)
        nn.ReLU(inplace=True) ; nn.Softmax(dim=-1) ; nn.GRUCell(2, 2) ; nn.PReLU()
    """,
    "statement": """
        <binding> ; <binding> ; <binding> ; <binding> ; <binding> ; <binding> ; <binding>
        <write> ; <write> ; <flagging> ; <gradient> ; <storing> ; <on module> ; <unpacking>
    """,
    "binding": "<new> = <expression>",
    "unpacking": """
        <new>, <other> = <t>, <t> ; <new>, <other> = <t>.max(0) ; <new>, <other> = <t>.chunk(2)
        <new>, *rest = items ; <new> = <other> = <expression> ; <new>, <other> = <t>
    """,
    "write": """
        <in place> ; <in place> ; <new> += <t> ; <new> *= <number> ; <new> -= <t> ; <new> /= 2
        <v>[<index>] = <t> ; <v>[<index>] = <number> ; <v>[<index>] += <t>.sum()
        <v>.data = <t> ; <v>.data -= <t> ; <v>.data = <v>.data.to(<device>)
    """,
    "flagging": """
        <v>.requires_grad = <flag> ; <v>.requires_grad_(<flag>) ; <v>.retain_grad()
        <v>.requires_grad = <v>.requires_grad
    """,
    "gradient": """
        <t>.sum().backward() ; <v>.sum().backward(retain_graph=True) ; <v>.grad = None
        (<v> * <v>).sum().backward(create_graph=True) ; <v>.grad = torch.ones_like(<v>)
        (<new> * 2).sum().backward(); <other> = <new>.grad ; <v>.grad.zero_() ; <module>.zero_grad()
        <other> = torch.autograd.grad((<new> * <t>).sum(), <new>, create_graph=<flag>)[0]
        <new> = <v>.grad if <v>.grad is not None else <t> ; <new> = <new> - 0.1 * <new>.grad
        torch.optim.SGD([<v>], lr=0.1).step()
    """,
    "storing": """
        items.append(<t>) ; items[0] = <t> ; items = [<t>, <t>] ; items.insert(0, <t>)
        items += [<t>] ; items.reverse() ; items = items[::-1] ; table["k"] = <t>
        table["j"] = <t> ; table.update(k=<t>) ; box.item = <t> ; items.append(items.pop(0))
        items = [each.to(<device>) for each in items] ; model.plain = <t> ; model.scale = <t>
        table = {key: each * 2 for key, each in table.items()} ; table.setdefault("j", <t>)
    """,
    "on module": """
        <module>.to(<device>) ; <module>.to(device) ; <module>.cuda() ; <module>.cpu()
        <module>.double() ; <module>.float() ; <module>.to(<dtype>) ; <module>.eval()
        <module>.train() ; <module>.requires_grad_(<flag>) ; layer = <layer> ; model = Model()
        layer = copy.deepcopy(<module>) ; net.append(<layer>) ; model.weight = nn.Parameter(<t>)
        <module>(<t>).sum().backward() ; layer = <layer>.to(<device>)
    """,
    "setting": """
        torch.set_grad_enabled(<flag>) ; torch.set_default_dtype(torch.float64)
        torch.set_default_dtype(torch.float32) ; torch.set_default_device("cuda")
        torch.set_default_device("cpu") ; torch.cuda.set_device(1) ; torch.cuda.set_device(0)
        device = torch.device(<device>) ; dtype = <dtype>
    """,
    "context": """
        torch.no_grad() ; torch.no_grad() ; torch.no_grad() ; torch.enable_grad()
        torch.inference_mode() ; torch.inference_mode(<flag>) ; torch.set_grad_enabled(<flag>)
        torch.device("cuda") ; torch.cuda.device(1) ; torch.autocast("cuda")
    """,
    "decorator": "@torch.no_grad() ; @torch.enable_grad() ; @torch.inference_mode()",
    "condition": """
        args.p ; args.p ; args.q ; not args.p ; args.p and args.q ; args.p or args.q ; args.n > 2
        random.random() < 0.5 ; random.random() < 0.5 ; <v>.sum().real > 0 ; <v>.requires_grad
        <v>.is_leaf ; <v>.is_cuda ; <v>.grad is None ; <v>.dtype == torch.float32 ; <v> is <v>
        <v>.device == <v>.device ; torch.is_grad_enabled() ; len(items) > 2 ; "j" in table
        count == 3 ; count % 2 ; count > 4 ; <v>.dim() == 2 ; torch.cuda.is_available()
        isinstance(<v>, nn.Parameter) ; model.training ; <v>.device.type == "cpu"
    """,
    "loop": """
        for count in range(2): ; for count in range(7): ; for count in range(args.n):
        for count in range(args.n): ; for count in range(1, 9, 2): ; for <new> in items[:3]:
        for <new> in <module>.parameters(): ; for count, <new> in enumerate(list(items)[:4]):
        for <new> in list(table.values()): ; for <new>, <other> in zip(items[:3], [<t>, <t>]):
        for <new> in <t>[:2]: ; while random.random() < 0.6:
    """,
}
DECIDED = {name: _forms(text) for name, text in _GRAMMAR.items()}

# Forms whose value depends on the command line or on chance.
_UNDECIDED = {
    "flag": "args.p",
    "device": 'args.device ; args.device ; ("cuda" if args.q else "cpu")',
    "dtype": "getattr(torch, args.dtype) ; (torch.float64 if args.p else torch.float32)",
    "expression": "(<t> if <condition> else <t>)",
    "held": "items[count % len(items)] ; random.choice(items)",
    "setting": "count += 1 ; count += 1",
    "storing": "items = [each for each in items if each.requires_grad] or [<t>]",
}
UNDECIDED = {name: forms + _forms(_UNDECIDED.get(name, "")) for name, forms in DECIDED.items()}

# For programs whose `model`, `criterion` and `cfg` come from code that the analysis cannot see.
_OPEN = {
    "expression": """
        <factory> ; <wrapped> ; <unary> ; <unary> ; <binary> ; <binary> ; <binary> ; <reduction>
        <view> ; <indexed> ; <move> ; <move> ; <cast> ; <cut> ; <joined> ; <applied> ; <applied>
        <applied> ; <scaled> ; <scaled> ; <held> ; <v> ; <in place>
    """,
    "module": "model",
    "applied": """
        model(<t>) ; model(<t>.to(device)) ; model(<t>.to(device)) ; criterion(<t>, <t>)
        smooth(<t>) ; model.forward(<t>) ; <call>
    """,
    "scaled": """
        (<t> * cfg.scale) ; (cfg.scale * <t>) ; (<t> + cfg.scale) ; (<t> / cfg.scale)
        (<t> * len(<v>)) ; (<t> * schedule()) ; (torch.ones(2) * cfg.scale)
    """,
    "held": "model.weight ; model.bias ; next(model.parameters())",
    "joined": "torch.cat([<t>, <t>])[:2] ; torch.stack((<t>, <t>)).mean(0) ; sum([<t>, <t>])",
    "statement": """
        <binding> ; <binding> ; <binding> ; <binding> ; <binding> ; <binding> ; <binding>
        <binding> ; <write> ; <write> ; <flagging> ; <gradient> ; <on module> ; <unpacking>
    """,
    "unpacking": "<new>, <other> = <t>, <t> ; <new>, <other> = <t>.max(0) ; report(<t>)",
    "on module": """
        model.to(device) ; model.cpu() ; model.eval() ; model.train() ; model.double()
        model.requires_grad_(<flag>) ; model(<t>).sum().backward()
    """,
    "setting": "<binding>",
    "condition": "cfg.verbose ; <v>.requires_grad ; <v>.is_cuda ; <v>.is_leaf ; model.training",
    "loop": "for count in range(2): ; for count in range(cfg.steps):",
    "risk": """
        <v>.numpy() ; <v>.cpu().numpy() ; <v>.detach().numpy() ; <v>.requires_grad = <flag>
        <v>.add_(1) ; <new> -= 1 ; torch.optim.SGD([<v>], lr=0.1) ; copy.deepcopy(<v>)
        <new> = <v> + torch.ones(2, 2) ; <new> = <v> * torch.ones(2, 2).cuda() ; <new> = model(<v>)
        <v>.sum().backward() ; <new>.sum().backward(); <new>.grad.zero_()
        <new> = <v>.exp().sum(); <new>.backward(); <new>.backward()
        <new> = <v>.exp(); <new>.mul_(2); <new>.sum().backward() ; <v>.requires_grad_()
        <new> = <v>.detach().sum(); <new>.backward() ; <new> = <new> - 0.1 * <new>.grad
    """,
}
OPEN = DECIDED | {name: _forms(text) for name, text in _OPEN.items()}
