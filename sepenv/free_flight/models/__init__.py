"""The models through which explainers, audits and shields intervene in free flight."""
