"""Where an app's objects are. Each app has its own folder under `storage.url`.

    identity                         ties the store to the Redis that it belongs with
    alive                            when the app last showed that it is running
    log/...                          the changes of the last minutes, many agents to an object
    erased/...                       the orders by which users were erased, with hashes for names
    agents/KIND/XX/HASH/...          one agent's data and history
    agents/KIND/XX/HASH/files/...    the contents of its files

Invariant: apart from the log, which is deleted within minutes, every byte of an agent is under its
own prefix. `HASH` comes from the agent's name, which may be too long or odd for a key.
"""

import hashlib
from pathlib import Path

from actors.storage.objects.bucket import BucketStore
from actors.storage.objects.folder import FolderStore
from actors.storage.objects.store import ObjectStore

IDENTITY = "identity"
ALIVE = "alive"
LOG = "log/"
AGENTS = "agents/"
ERASED = "erased/"
FILES = "files/"


def objects_at(url: str) -> ObjectStore:
    """Nothing is read or made until the store is used."""
    return BucketStore(url) if "://" in url else FolderStore(Path(url))


def objects_of_app(url: str, app: str) -> ObjectStore:
    return objects_at(f"{url.rstrip('/')}/{app}")


def agent_prefix(agent: str) -> str:
    kind, _, name = agent.partition("/")
    digest = hashlib.sha256(name.encode()).hexdigest()[:32]
    return f"{AGENTS}{kind}/{digest[:2]}/{digest}/"


def files_prefix(agent: str) -> str:
    return agent_prefix(agent) + FILES
