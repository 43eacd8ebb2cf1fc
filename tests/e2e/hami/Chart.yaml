apiVersion: v2
name: hami-stand-in
description: What a switch meets of HAMi, by the same names. Our own agent plays its plugin, and the test its scheduler.
version: 0.0.0
