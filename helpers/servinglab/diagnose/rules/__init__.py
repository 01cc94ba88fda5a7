"""The rules, one file for each family of servers. See docs/contributor/extending.md."""

from servinglab.diagnose.rules import general, ray, triton, vllm, web

# Where a cause has rules in two files, the one with the narrower conditions comes first.
RULES = (*triton.RULES, *vllm.RULES, *ray.RULES, *web.RULES, *general.RULES)
