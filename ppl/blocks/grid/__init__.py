"""A number whose complete conditional is in no family, on a grid."""
