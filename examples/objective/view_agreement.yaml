_target_: view_agreement.ViewAgreement
weight: 0.1
temperature: 0.2
