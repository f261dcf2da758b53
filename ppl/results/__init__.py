"""Reading a fit. Each package imports only from those before it:

beliefs, algebra, posteriors, new_data, reports, storage.
"""
