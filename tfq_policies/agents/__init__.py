"""The TD update, as a TF-Agents agent."""
