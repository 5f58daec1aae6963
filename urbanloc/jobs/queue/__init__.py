"""Durable jobs and schedules: what is stored of a job, and the runner that carries it out."""
