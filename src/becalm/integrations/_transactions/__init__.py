"""What the integrations for databases share: an effect whose writes and result commit together."""
