"""Fitting a request to an upstream that is fussier than the door at which the request came in.

`upfront` does what every provider accepts. `advice` reads a refusal and proposes `lessons`, which
`fitter` tries and remembers. `caching` adds the marks that a prompt cache needs.
"""
