"""From a request to a plan: the policy for candidates, the reads behind it, and explanations."""
