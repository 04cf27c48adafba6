"""What an ingress tells the archiver that it starts."""

from pydantic import BaseModel

from actors.settings import StorageSettings


class Orders(BaseModel):
    redis_url: str
    app: str
    storage: StorageSettings
