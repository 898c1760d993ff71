"""Which policy is enforced on the pod of a call."""

from msgspec.structs import replace

from podsluice.engine.cache.assignment import PolicyScope
from podsluice.engine.placement.rules import enforcing_policy
from podsluice.model import wire
from podsluice.model.view import view_of
from podsluice.policy.types import Policy


class PolicyFinder:
    """Remembers its last answer: the scheduler asks twice for a pod, and replicas come in a row."""

    def __init__(self) -> None:
        self._asked: object = None
        self._found: Policy | None = None

    def policy_of(self, pod: wire.StoredPod, scope: PolicyScope, now: float) -> Policy | None:
        namespace = pod.metadata.namespace or "default"
        if scope.bypasses.covers(namespace, now):  # It ends by the clock, so is never remembered.
            return None
        labels = scope.labels_of(namespace)
        metadata = replace(
            pod.metadata, name="", uid="", resource_version="", creation_timestamp=None
        )
        asked = (scope.policies, labels, metadata, pod.spec)
        if asked != self._asked:
            view = view_of(metadata, pod.spec, namespace, scope.installation)
            # A watch may change the labels at any moment, and the answer must be for these.
            self._found = enforcing_policy(scope._replace(labels_of=lambda _: labels), view, now)
            self._asked = asked
        return self._found
