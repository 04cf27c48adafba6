"""Ray's provider of AWS machines, except that `ray up` cannot end the only copy of the data.

`ray up` replaces a head whose `node_config` has changed, and the new one has an empty disk.
`ray down` and the autoscaler end machines by another method, which is left as it is.
"""

from ray.autoscaler import tags

from actors.errors import SetupError
from actors.provision.cluster.roster import SIZE
from actors.runtime import ray_private

_STANDBYS = {
    tags.TAG_RAY_NODE_KIND: tags.NODE_KIND_WORKER,
    tags.TAG_RAY_USER_NODE_TYPE: "standby",
    tags.TAG_RAY_NODE_STATUS: tags.STATUS_UP_TO_DATE,
}


class Provider(ray_private.aws_provider()):  # type: ignore[misc]
    def terminate_node(self, node_id: str) -> None:
        is_head = self.node_tags(node_id).get(tags.TAG_RAY_NODE_KIND) == tags.NODE_KIND_HEAD
        if is_head and len(self.non_terminated_nodes(_STANDBYS)) < SIZE - 1:
            raise SetupError(
                f"The head's node_config has changed, so `ray up` would terminate {node_id}. That "
                "was refused, because no two `standby` nodes are running, and the head may have "
                "the only copy of the data and of the secret key. Keep the head's node_config as "
                "it was until `roost doctor` shows two replicas; docs/deploying.md has the steps. "
                "If the data is elsewhere, terminate that machine yourself."
            )
        super().terminate_node(node_id)
