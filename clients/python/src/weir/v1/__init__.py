"""The messages generated from limiter.proto."""
