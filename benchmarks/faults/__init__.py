"""A seeded harness that breaks a running service, and checks what it promises."""
