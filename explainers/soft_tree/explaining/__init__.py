"""The aim `explain`: the smallest tree that agrees on the rare actions and works in closed loop."""
