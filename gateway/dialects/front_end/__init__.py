"""What the protocols of chat front ends share.

Their clients hold the history and send all of it. A response ends when the run waits on the user,
and the next request brings the answers.
"""
