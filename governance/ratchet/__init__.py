"""Ratchets keep an application's code from going round the gate, the door and the perimeter."""
