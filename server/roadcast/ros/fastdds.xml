<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS gives a publisher 512 KB of shared memory, so best-effort subscribers lose most larger images.
     This adds 32 MB, which holds a raw 4K picture. It adds no network transport, and leaves discovery as it is. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_images</transport_id>
      <type>SHM</type>
      <segment_size>33554432</segment_size>
      <port_queue_capacity>2048</port_queue_capacity>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_images</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>
