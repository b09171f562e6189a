# A study on a work pool. Copy this file, put your study's name in place of `banners`, and run:
#
#     OPE_STUDIES=/full/path/to/banners.yaml prefect deploy --all
#
# Workers need ope installed, and must all reach the study file, its log and its store.
name: ope

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

definitions:
  pool: &pool
    name: ope
    job_variables:
      env:
        OPE_STUDIES: "{{ $OPE_STUDIES }}"
        DO_NOT_TRACK: "1"
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"

deployments:
  - name: banners-gate
    entrypoint: ope_lib.flows.served.gate_flow
    work_pool: *pool
    parameters:
      study: banners
    schedules:
      # Keep these the same as the study's `schedule` and `timezone`, from which its windows follow.
      - cron: "0 3 * * *"
        timezone: UTC

  - name: banners
    entrypoint: ope_lib.flows.served.run_flow
    work_pool: *pool
    parameters:
      study: banners
    triggers:
      - type: event
        expect: [ope.gate.passed]
        match:
          prefect.resource.id: ope.study.banners
        parameters:
          ticket: "{{ event.payload.ticket }}"
