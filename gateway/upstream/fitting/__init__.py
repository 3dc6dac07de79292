"""Fitting a request to an upstream that is fussier than the door at which the request came in.

`writing` makes the request, with the `upfront` changes that every provider accepts, the `lessons`
known of the model, and the marks for `caching`. After a refusal, `advice` proposes more lessons,
which the `fitter` tries, and remembers if they work.
"""
