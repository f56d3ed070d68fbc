AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: A checkout on Stripe's PaymentIntents

Parameters:
  JwtIssuer:
    Type: String
    Description: Your tokens' issuer URL.
  JwtAudience:
    Type: String
    Description: Your tokens' audience or client id.
  StripeKeySecret:
    Type: String
    Description: The name or ARN of a secret in Secrets Manager that holds your Stripe secret key.
  StripeWebhookSecret:
    Type: String
    Description: The name or ARN of a secret that holds the webhook's signing secret.
  MailUrl:
    Type: String
    AllowedPattern: "^https://.+$"
    Description: Where receipts are posted.
  AllowedOrigins:
    Type: String
    Default: ""
    AllowedPattern: "^(https?://[^,*/ ]+(,https?://[^,*/ ]+)*)?$"
    Description: Origins whose pages may call the API, separated by commas. Empty allows none.
  AlarmTopicArn:
    Type: String
    Default: ""
    Description: An SNS topic to notify when an alarm fires.

Conditions:
  HasOrigins: !Not [!Equals [!Ref AllowedOrigins, ""]]
  HasTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]

Resources:
  CheckoutFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties:
        Binary: checkout
    Properties:
      CodeUri: .
      Handler: bootstrap
      Runtime: provided.al2023
      Architectures: [x86_64]
      MemorySize: 256
      # The longest that a buyer waits, and that a killed request holds its step.
      Timeout: 15
      Role: !GetAtt CheckoutRole.Arn
      LoggingConfig:
        LogGroup: !Ref CheckoutLogs
      Environment:
        Variables:
          SHOP_TABLE: !Ref ShopTable
          IDEMPOTENCY_TABLE: !Ref IdempotencyTable
          STEPS_TABLE: !Ref StepsTable
          TIMERS_TABLE: !Ref TimersTable
          STRIPE_SECRET_KEY: !Sub "{{resolve:secretsmanager:${StripeKeySecret}}}"
          STRIPE_WEBHOOK_SECRET: !Sub "{{resolve:secretsmanager:${StripeWebhookSecret}}}"
          MAIL_URL: !Ref MailUrl
          METRICS_NAMESPACE: !Sub idempost/${AWS::StackName}
          # `sam local` passes on only the variables that are declared. Empty counts as unset.
          AWS_ENDPOINT_URL_DYNAMODB: ""
          STRIPE_URL: ""
      Events:
        Checkout:
          Type: HttpApi
          Properties: { ApiId: !Ref Api, Method: POST, Path: /checkout }
        GetOrder:
          Type: HttpApi
          Properties: { ApiId: !Ref Api, Method: GET, Path: "/orders/{orderId}" }
        # Stripe has no token. Its signature is its authentication.
        Stripe:
          Type: HttpApi
          Properties: { ApiId: !Ref Api, Method: POST, Path: /stripe, Auth: { Authorizer: NONE } }
        Restock:
          Type: SQS
          Properties:
            Queue: !GetAtt RestockQueue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            # More batches at once would only fight buyers for the same stock items.
            ScalingConfig: { MaximumConcurrency: 2 }

  # The same binary. A backlog then has whole minutes, and takes no time from a buyer's request.
  FinisherFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties:
        Binary: checkout
    Properties:
      CodeUri: .
      Handler: bootstrap
      Runtime: provided.al2023
      Architectures: [x86_64]
      MemorySize: 512
      # One tick.
      Timeout: 60
      Role: !GetAtt CheckoutRole.Arn
      LoggingConfig:
        LogGroup: !Ref CheckoutLogs
      Environment:
        Variables:
          SHOP_TABLE: !Ref ShopTable
          IDEMPOTENCY_TABLE: !Ref IdempotencyTable
          STEPS_TABLE: !Ref StepsTable
          TIMERS_TABLE: !Ref TimersTable
          STRIPE_SECRET_KEY: !Sub "{{resolve:secretsmanager:${StripeKeySecret}}}"
          STRIPE_WEBHOOK_SECRET: !Sub "{{resolve:secretsmanager:${StripeWebhookSecret}}}"
          MAIL_URL: !Ref MailUrl
          METRICS_NAMESPACE: !Sub idempost/${AWS::StackName}
          # `sam local` passes on only the variables that are declared. Empty counts as unset.
          AWS_ENDPOINT_URL_DYNAMODB: ""
          STRIPE_URL: ""
      # The next tick is a failed one's retry.
      EventInvokeConfig:
        MaximumRetryAttempts: 0
        MaximumEventAgeInSeconds: 60
      Events:
        # Starts background steps promptly. Whatever it misses, the schedule takes.
        NewSteps:
          Type: DynamoDB
          Properties:
            Stream: !GetAtt StepsTable.StreamArn
            StartingPosition: LATEST
            BatchSize: 32
            MaximumRetryAttempts: 0
            FilterCriteria:
              Filters:
                - Pattern: '{"eventName":["INSERT"],"dynamodb":{"Keys":{"pk":{"S":[{"prefix":"later#"}]}}}}'
        Tick:
          Type: Schedule
          Properties: { Schedule: rate(1 minute), Input: '{"idempost": "tick"}' }

  # Written out, because the policies that SAM adds for a stream and a queue cover every one in the account.
  CheckoutRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Principal: { Service: lambda.amazonaws.com }, Action: "sts:AssumeRole" }
      Policies:
        - PolicyName: checkout
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:PutItem]
                Resource: !GetAtt IdempotencyTable.Arn
              - Effect: Allow
                Action: dynamodb:GetItem
                Resource: !GetAtt ShopTable.Arn
              - Effect: Allow
                Action: [dynamodb:PutItem, dynamodb:UpdateItem]
                Resource: !GetAtt ShopTable.Arn
                Condition:
                  ForAnyValue:StringEquals:
                    dynamodb:EnclosingOperation: [TransactWriteItems]
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:UpdateItem, dynamodb:Scan]
                Resource: !GetAtt StepsTable.Arn
              - Effect: Allow
                Action: dynamodb:Query
                Resource: !GetAtt TimersTable.Arn
              - Effect: Allow
                Action: [dynamodb:PutItem, dynamodb:DeleteItem]
                Resource: [!GetAtt StepsTable.Arn, !GetAtt TimersTable.Arn]
                Condition:
                  ForAnyValue:StringEquals:
                    dynamodb:EnclosingOperation: [TransactWriteItems]
              - Effect: Allow
                Action: [dynamodb:DescribeStream, dynamodb:GetRecords, dynamodb:GetShardIterator, dynamodb:ListStreams]
                Resource: !GetAtt StepsTable.StreamArn
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: !GetAtt RestockQueue.Arn
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt CheckoutLogs.Arn

  Api:
    Type: AWS::Serverless::HttpApi
    Properties:
      FailOnWarnings: true
      Auth:
        DefaultAuthorizer: Jwt
        Authorizers:
          Jwt:
            IdentitySource: $request.header.Authorization
            JwtConfiguration:
              issuer: !Ref JwtIssuer
              audience: [!Ref JwtAudience]
      DefaultRouteSettings: { ThrottlingRateLimit: 100, ThrottlingBurstLimit: 100 }
      # The condition goes around the whole: given one in AllowOrigins, SAM drops the other properties.
      CorsConfiguration: !If
        - HasOrigins
        - AllowOrigins: !Split [",", !Ref AllowedOrigins]
          AllowMethods: [GET, POST]
          AllowHeaders: [Authorization, Content-Type, Idempotency-Key]
          ExposeHeaders: [Idempotency-Expires, Idempotent-Replayed, Retry-After]
          MaxAge: 3600
        - !Ref AWS::NoValue

  ShopTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{ AttributeName: pk, AttributeType: S }]
      KeySchema: [{ AttributeName: pk, KeyType: HASH }]
      PointInTimeRecoverySpecification: { PointInTimeRecoveryEnabled: true }

  IdempotencyTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{ AttributeName: pk, AttributeType: S }]
      KeySchema: [{ AttributeName: pk, KeyType: HASH }]
      PointInTimeRecoverySpecification: { PointInTimeRecoveryEnabled: true }
      TimeToLiveSpecification: { AttributeName: expiresAt, Enabled: true }

  StepsTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{ AttributeName: pk, AttributeType: S }]
      KeySchema: [{ AttributeName: pk, KeyType: HASH }]
      PointInTimeRecoverySpecification: { PointInTimeRecoveryEnabled: true }
      # Keys alone, so that no input outlives its step in the stream.
      StreamSpecification: { StreamViewType: KEYS_ONLY }

  TimersTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{ AttributeName: pk, AttributeType: S }, { AttributeName: sk, AttributeType: S }]
      KeySchema: [{ AttributeName: pk, KeyType: HASH }, { AttributeName: sk, KeyType: RANGE }]
      PointInTimeRecoverySpecification: { PointInTimeRecoveryEnabled: true }

  RestockQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      # Six times the function's timeout, as Lambda advises.
      VisibilityTimeout: 90
      MessageRetentionPeriod: 345600
      RedrivePolicy: { deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn, maxReceiveCount: 5 }

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      MessageRetentionPeriod: 1209600

  CheckoutLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 30

  ParkedStepAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A step waits for an operator. List it with `idempost steps --parked`.
      Namespace: !Sub idempost/${AWS::StackName}
      MetricName: parkedSteps
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      Threshold: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      # A tick that could not count says nothing, and that must not clear the alarm.
      TreatMissingData: ignore
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  OldStepAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A step has been unfinished for fifteen minutes, or no tick has seen every step for five.
      Namespace: !Sub idempost/${AWS::StackName}
      MetricName: oldestStepSeconds
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 5
      Threshold: 900
      ComparisonOperator: GreaterThanOrEqualToThreshold
      TreatMissingData: breaching
      # A new stack has not ticked yet.
      WarmUpConfiguration: { WarmUpPeriodDurationInMinutes: 30, OnlyStartEvaluatingAfterWarmUpPeriodEnds: true }
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  DeadLetterAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A restocking message could not be taken. The log has its id as deliveryId.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{ Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName }]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      Threshold: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  DefectAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Something met a fault that no retry cures. Its log line has outcome "defect" and the cause.
      Namespace: !Sub idempost/${AWS::StackName}
      MetricName: attempts
      Dimensions: [{ Name: outcome, Value: defect }]
      Statistic: SampleCount
      Period: 60
      EvaluationPeriods: 1
      Threshold: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  ApiAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Clients got 5xx answers in two minutes of five. If the log has none, Lambda is throttling the function.
      Namespace: AWS/ApiGateway
      MetricName: 5xx
      Dimensions: [{ Name: ApiId, Value: !Ref Api }]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 2
      Threshold: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  CrashAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A function failed to start or was killed, or a tick could not list any steps.
      Metrics:
        - { Id: errors, Expression: "FILL(checkout, 0) + FILL(finisher, 0)" }
        - Id: checkout
          ReturnData: false
          MetricStat:
            Metric: { Namespace: AWS/Lambda, MetricName: Errors, Dimensions: [{ Name: FunctionName, Value: !Ref CheckoutFunction }] }
            Period: 60
            Stat: Sum
        - Id: finisher
          ReturnData: false
          MetricStat:
            Metric: { Namespace: AWS/Lambda, MetricName: Errors, Dimensions: [{ Name: FunctionName, Value: !Ref FinisherFunction }] }
            Period: 60
            Stat: Sum
      EvaluationPeriods: 1
      Threshold: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

Outputs:
  ApiUrl:
    Value: !GetAtt Api.ApiEndpoint
  WebhookUrl:
    Value: !Sub ${Api.ApiEndpoint}/stripe
  ShopTable:
    Value: !Ref ShopTable
  IdempotencyTable:
    Value: !Ref IdempotencyTable
  StepsTable:
    Value: !Ref StepsTable
  TimersTable:
    Value: !Ref TimersTable
  RestockQueueUrl:
    Value: !Ref RestockQueue
  LogGroup:
    Value: !Ref CheckoutLogs
