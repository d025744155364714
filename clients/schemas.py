"""JSON Schemas of the messages, made from their types. `python -m tomd.clients.schemas FOLDER` writes them."""

import sys
from pathlib import Path

import msgspec

from tomd.clients.messages import Body, Posterior
from tomd.clients.questions import Answer, Question

SCHEMAS = {
    name: {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(kind)}
    for name, kind in {"event": Body, "posterior": Posterior, "question": Question, "answer": Answer}.items()
}

if __name__ == "__main__":
    for name, schema in SCHEMAS.items():
        Path(sys.argv[1], f"{name}.json").write_bytes(msgspec.json.format(msgspec.json.encode(schema)) + b"\n")
