# What `ray up` cannot make for cluster.yaml: the bucket, and the roles of the machines. Run this
# once, in the cluster's region. NAME is the `cluster_name`, and BUCKET is a name that is free.
#
#   aws cloudformation deploy --template-file aws-stack.yaml --capabilities CAPABILITY_NAMED_IAM \
#     --region us-west-2 --stack-name roost-NAME --parameter-overrides Cluster=NAME Bucket=BUCKET
AWSTemplateFormatVersion: "2010-09-09"
Description: The bucket and the roles of a Roost cluster

Parameters:
  Cluster: {Type: String, Description: The cluster_name of cluster.yaml}
  Bucket: {Type: String, Description: The name of a new bucket for agents' data and history}

Resources:
  # It has no versioning, which would keep what Roost erases. Deleting the stack leaves it.
  Objects:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: {Ref: Bucket}
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          - {Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}}

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ec2.amazonaws.com}}
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ec2.amazonaws.com}}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: {"Fn::Sub": "${Cluster}-head"}
      Roles: [{Ref: HeadRole}]
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: {"Fn::Sub": "${Cluster}-worker"}
      Roles: [{Ref: WorkerRole}]

  UseTheBucket:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: use-the-bucket
      Roles: [{Ref: HeadRole}, {Ref: WorkerRole}]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["s3:ListBucket"]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:s3:::${Bucket}"}
          - Effect: Allow
            Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:s3:::${Bucket}/*"}

  # For Ray's autoscaler. It may start machines, and change or end only this cluster's.
  ScaleTheCluster:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: scale-the-cluster
      Roles: [{Ref: HeadRole}]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["ec2:Describe*", "ec2:RunInstances"]
            Resource: "*"
          - Effect: Allow
            Action: ["ec2:CreateTags"]
            Resource: "*"
            Condition: {StringEquals: {"ec2:CreateAction": RunInstances}}
          - Effect: Allow
            Action: ["ec2:CreateTags", "ec2:TerminateInstances"]
            Resource: "*"
            Condition: {StringEquals: {"aws:ResourceTag/ray-cluster-name": {Ref: Cluster}}}
          - Effect: Allow
            Action: ["iam:PassRole"]
            Resource: [{"Fn::GetAtt": [HeadRole, Arn]}, {"Fn::GetAtt": [WorkerRole, Arn]}]
