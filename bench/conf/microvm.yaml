version: 1
gateway:
  microvm: {kernel: "@KERNEL@", accel: tcg}
sandbox: {runtime: microvm}
