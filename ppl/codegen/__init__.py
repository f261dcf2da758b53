"""From updates to a plan, and from the plan to readable Python source."""
