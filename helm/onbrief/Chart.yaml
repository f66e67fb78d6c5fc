apiVersion: v2
name: onbrief
description: Finds the prompt that makes an image model draw the brief, within a budget.
version: 0.1.0
appVersion: 0.1.0
# For the sleep action in preStop hooks.
kubeVersion: ">=1.30.0-0"
