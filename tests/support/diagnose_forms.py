"""The ways in which a log changes on its way into a bug report."""

import gzip
import json
import textwrap


def each_line(template):
    return lambda log: "".join(template.replace("@", line) + "\n" for line in log.splitlines())


def cut(log, width):
    rows = (line[at : at + width] for line in log.splitlines() for at in range(0, len(line), width))
    return "\n".join(rows)


def wrapped(log, width):
    return "\n".join(textwrap.fill(line, width) for line in log.splitlines())


def docker(log):
    rows = (
        {"log": f"{line}\n", "stream": "stderr", "time": "2026-03-14T09:12:01.5Z"}
        for line in log.splitlines()
    )
    return "\n".join(json.dumps(row, separators=(",", ":")) for row in rows)


def boxed(log):
    return "\n".join(f"│ {line:<70} │" for line in wrapped(log, 70).splitlines())


def notebook(*outputs, source="print('CUDA out of memory')"):
    cells = [
        {"cell_type": "markdown", "metadata": {}, "source": ["Address already in use"]},
        {"cell_type": "code", "execution_count": 1, "outputs": outputs, "source": [source]},
    ]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4}, indent=1)


FORMS = {
    "as written": str,
    **{
        f"colour {escape!r}": each_line(f"{escape}[1;36m@{escape}[0m")
        for escape in ("\x1b", "", "^[", "\\x1b", "\\u001b", "#033")
    },
    "coloured words": lambda log: log.replace(" is ", " \x1b[31mis\x1b[0m "),
    "compose": each_line("api-1  | @"),
    "kubectl": each_line("[pod/api-7d9f/server] 2026-03-14T09:12:01.123456789Z @"),
    "journald": each_line("Mar 14 09:12:01 box serve[311]: @"),
    "ray": each_line("\x1b[36m(ServeReplica:zoo:Otter pid=31, ip=10.1.0.2)\x1b[0m @"),
    "markdown": each_line("> @"),
    "indented": each_line("    @"),
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "cr": lambda log: log.replace("\n", "\r"),
    **{
        encoding: lambda log, encoding=encoding: log.encode(encoding)
        for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
    },
    "marked utf-16-be": lambda log: f"\ufeff{log}".encode("utf-16-be"),
    "invalid bytes": lambda log: b"\xb5\xff\n" + log.encode() + b"\n\xc3",
    "docker": docker,
    "json": json.dumps,
    "json twice": lambda log: json.dumps({"message": json.dumps(log)}),
    "repr": repr,
    "cut": lambda log: cut(log, 80),
    "cut with a prefix": lambda log: each_line("api-1  | @")(cut(log, 61)),
    "wrapped": lambda log: wrapped(log, 72),
    "wrapped with a prefix": lambda log: each_line("(APIServer pid=7) @")(wrapped(log, 50)),
    "powershell": lambda log: cut(log, 120).replace("\n", "\r\n").encode("utf-16"),
    "boxed": boxed,
    "printed in a notebook": lambda log: notebook({"text": log.splitlines(keepends=True)}),
    "raised in a notebook": lambda log: notebook({"traceback": log.splitlines()}),
    "gzip": lambda log: gzip.compress(log.encode()),
}
