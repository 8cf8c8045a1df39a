<?xml version="1.0"?>
<allocations>
  <queue name="root">
    <aclSubmitApps> </aclSubmitApps>
    <aclAdministerApps>ada ops</aclAdministerApps>
    <maxRunningApps>500</maxRunningApps>
    <queue name="prod">
      <weight>3</weight>
      <minResources>65536 mb, 32 vcores</minResources>
      <maxResources>80% memory, 90% cpu</maxResources>
      <aclSubmitApps>deploy</aclSubmitApps>
      <minSharePreemptionTimeout>30</minSharePreemptionTimeout>
      <queue name="etl">
        <minResources>memory-mb=32768, vcores=8, yarn.io/gpu=2</minResources>
        <maxContainerAllocation>16384 mb, 4 vcores</maxContainerAllocation>
        <schedulingPolicy>fifo</schedulingPolicy>
        <aclSubmitApps> etl</aclSubmitApps>
      </queue>
      <pool name="serving">
        <allowPreemptionFrom>false</allowPreemptionFrom>
        <maxAMShare>-1.0f</maxAMShare>
      </pool>
    </queue>
    <queue name="home" type="parent">
      <weight>0.5</weight>
      <maxResources>20480 mb,0vcores</maxResources>
      <maxChildResources>10%</maxChildResources>
      <aclSubmitApps>*</aclSubmitApps>
      <fairSharePreemptionThreshold>0.8</fairSharePreemptionThreshold>
    </queue>
  </queue>
  <queueMaxAppsDefault>50</queueMaxAppsDefault>
  <userMaxAppsDefault>5</userMaxAppsDefault>
  <user name="deploy">
    <maxRunningApps>2</maxRunningApps>
  </user>
  <queuePlacementPolicy>
    <rule name="specified" create="false"/>
    <rule name="primaryGroup" create="false"/>
    <rule name="nestedUserQueue">
      <rule name="default" queue="home"/>
    </rule>
    <rule name="reject"/>
  </queuePlacementPolicy>
</allocations>
