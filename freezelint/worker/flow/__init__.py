"""Follows gradients without a batch: a fork of the rehearsal runs the project's forward passes on stand-ins."""
