"""The calls that reach outside the program, which a slice never makes."""

from __future__ import annotations

import re
from collections.abc import Collection

_OUTPUT_PACKAGES = frozenset(
    "aim clearml comet_ml logging loguru matplotlib mlflow neptune plotly pprint pylab rich "
    "seaborn tensorboard tensorboardX torchinfo torchsummary torchviz visdom wandb".split()
)
_INPUT_PACKAGES = frozenset(
    "boto3 datasets ftplib gdown glob h5py http httpx huggingface_hub kagglehub lmdb requests "
    "shelve shutil smtplib socket sqlite3 subprocess tarfile urllib webdataset wget zipfile".split()
)
_OUTPUT = re.compile(
    r"print|save(fig|txt|z|z_compressed|_(?!for_)\w+)?|dump|i?m?write(lines|_\w+)?|imsave|(im)?show"
    r"|to_(csv|json|parquet|pickle|excel)|tofile|makedirs|mkdir|unlink|rmdir|touch|plot"
    r"|set_(description|postfix)\w*|add_(scalars?|images?|histogram|graph|text)|log_\w*metrics?"
    r"|log_dict|save_hyperparameters|SummaryWriter"
)
_INPUT = re.compile(
    r"open|load|load_state_dict\w*|load_(dataset|checkpoint|from_\w+|url|file)|loadtxt|loadmat"
    r"|genfromtxt|fromfile|memmap|imread|read_\w+|fetch_\w+|download\w*|from_pretrained"
    r"|listdir|scandir|iterdir|r?glob|exists|is_?file|is_?dir"
)
_BY_FULL_NAME = re.compile(
    r"torch\.(hub|onnx|utils\.tensorboard)\..*|torch\w+\.(datasets|io)\..*"
    r"|os\.(system|popen|remove|rename|replace|chdir|walk)|transformers\.pipeline"
)
_LOCAL = re.compile(
    r"open|load|load_state_dict|load_(checkpoint|from_checkpoint|file)|loadtxt|loadmat|genfromtxt"
    r"|fromfile|memmap|imread|read_(text|bytes|csv|json|parquet|table|image)|from_pretrained"
    r"|listdir|scandir|iterdir|r?glob|exists|is_?file|is_?dir"
)
_MODEL = re.compile(r"\.models\.|create_model|hub\.load$|jit\.load|(Model|For[A-Z])\w*\.from_pre")
_PRETRAINED = ("pretrained", "weights")


def is_output(dotted: str, short: str) -> bool:
    """`dotted` is the callee's full name, or empty if that is not known."""
    return dotted.partition(".")[0] in _OUTPUT_PACKAGES or bool(_OUTPUT.fullmatch(short))


def is_input(dotted: str, short: str, keywords: Collection[str]) -> bool:
    """`keywords` are those that are given something else than None or False."""
    return bool(
        dotted.partition(".")[0] in _INPUT_PACKAGES
        or _INPUT.fullmatch(short)
        or _BY_FULL_NAME.fullmatch(dotted)
        or "download" in keywords
        or (makes_model(dotted) and any(name in keywords for name in _PRETRAINED))
    )


def is_local(dotted: str, short: str) -> bool:
    """Whether an input only reads this machine's files. A probe keeps Hugging Face offline."""
    is_remote = dotted.partition(".")[0] in _INPUT_PACKAGES - {"glob"}
    return bool(_LOCAL.fullmatch(short)) and not (is_remote or dotted.startswith("torch.hub"))


def makes_model(dotted: str) -> bool:
    return bool(_MODEL.search(dotted))
