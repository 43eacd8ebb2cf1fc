# A device family with no code: see docs/reference/vendors.md. Its nodes advertise four acme.example/npu for each device.
deviceFamilies:
  - commonWord: Acme
    resourceCountName: acme.example/npu
    resourceMemoryName: acme.example/npu-memory
    memoryFactor: 1024
    resourceCoreName: acme.example/npu-cores
    defaultCores: 25
    deviceId: "{node}-acme-{index}"
    deviceSlots: 4
    deviceMemory: 16384
    nodeLock: false
