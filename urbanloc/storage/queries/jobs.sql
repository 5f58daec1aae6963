-- add --
insert into job (region, call) values (%(region)s, %(call)s) returning id;

-- issue_ticket --
update job set ticket = issue_ticket(job) where id = %(job)s;

-- get --
select jobs.*, call from public.jobs join job using (id) where id = %(job)s;

-- list --
-- Without the reports, which may be long.
select
    id, jobs.region, jobs.kind, jobs.status, waiting_for, jobs.attempts, jobs.node, jobs.error, jobs.submitted_at,
    jobs.started_at, jobs.finished_at, jobs.progress, call
from public.jobs
join job using (id)
where (%(region)s::text is null or job.region = %(region)s) and (%(status)s::text is null or job.status = %(status)s)
  and (%(before)s::numeric is null or id < %(before)s)
order by id desc
limit %(limit)s;

-- counts --
select kind, status, count(*) from job group by kind, status order by kind, status;

-- has_runner --
select exists (select from live_runner);

-- runner_elsewhere --
select min(node) from live_runner where node <> %(node)s;

-- read_elsewhere --
select location
from job
join region on region.name = job.region
join source on source.region_id = region.id
where ticket = %(ticket)s and job.kind = 'refresh' and location like '/%%' and folder_id is null
  and source.node <> %(node)s and source.node in (select node from live_runner);

-- pending --
select min(id) from job where region = %(region)s and kind = %(kind)s and status = any(%(statuses)s);

-- cancel --
update job
set status = 'cancelled', lease = null, finished_at = now()
where id = %(job)s and status in ('queued', 'running')
returning procrastinate_cancel_job_v1(ticket, abort => true, delete_job => true);

-- retry --
update job
set status = 'queued', ticket = issue_ticket(job), call = call || '{"retry_failed": true}', attempts = 0, node = null,
    error = null, progress = '[]', report = null, started_at = null, finished_at = null
where id = %(job)s and status in ('partial', 'failed', 'cancelled')
returning id;

-- begin --
update job
set status = 'running', lease = gen_random_uuid(), attempts = attempts + 1, node = %(node)s, error = null,
    progress = '[]', started_at = coalesce(started_at, now())
where ticket = %(ticket)s and status in ('queued', 'running') and attempts < %(max_attempts)s
returning id, lease, attempts;

-- give_up --
update job
set status = 'failed', lease = null, finished_at = now(), error = coalesce(error, 'It lost its database.')
where ticket = %(ticket)s and status in ('queued', 'running') and attempts >= %(max_attempts)s
returning id;

-- enter --
select region, call, set_config('urbanloc.job', id::text, false) from job where id = %(job)s and lease = %(lease)s;

-- set_progress --
update job set progress = %(progress)s::jsonb where id = %(job)s and lease = %(lease)s returning id;

-- finish --
update job
set status = %(status)s, lease = null, error = %(error)s, progress = %(progress)s::jsonb, report = %(report)s::jsonb,
    finished_at = now()
where id = %(job)s and lease = %(lease)s;

-- interrupt --
-- After an attempt that did not finish. One that its runner stopped on purpose is not `counted`.
update job
set status = 'queued', lease = null, attempts = attempts - (not %(counted)s)::int, error = %(error)s
where id = %(job)s and lease = %(lease)s
returning id;

-- retire --
-- A runner's own workers from before it lost the database, so that their jobs need not wait for a missed heartbeat.
delete from procrastinate_workers where id = any(%(workers)s::bigint[]);

-- recover --
-- A new ticket, so that a runner that was only slow can do nothing with the old one.
with stalled as (
    delete from procrastinate_jobs
    where status not in ('todo', 'doing') or status = 'doing' and not exists (select from live_runner where id = worker_id)
    returning id
)
update job
set status = 'queued', lease = null, ticket = issue_ticket(job),
    error = 'Its runner died, or lost the database.'
from stalled
where ticket = stalled.id and status in ('queued', 'running');

-- forget_old --
delete from job where finished_at < now() - make_interval(days => %(days)s);

-- results --
select * from localization where job_id = %(job)s order by name, id;

-- forget_results --
delete from localization where job_id = %(job)s;

-- rename_results --
update localization set name = substr(name, length(%(prefix)s) + 1)
where job_id = %(job)s and starts_with(name, %(prefix)s);

-- add_upload --
insert into upload default values returning id;

-- has_upload --
select true from upload where id = %(upload)s;

-- unused_uploads --
-- A job that may be retried keeps its upload, and a source keeps its own for good.
select id from upload
where created_at < now() - interval '1 day'
  and not exists (select from job where status <> 'succeeded' and strpos(call::text, upload.id::text) > 0)
  and not exists (select from source where strpos(location || options::text, upload.id::text) > 0);

-- forget_upload --
delete from upload where id = %(upload)s;
