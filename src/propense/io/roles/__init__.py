"""Which column plays which role, for every task. A name proposes a role, and the values confirm it."""

from propense.io.roles.names import proposed_by_name
from propense.io.roles.resolver import RoleResolver

__all__ = ["RoleResolver", "proposed_by_name"]
