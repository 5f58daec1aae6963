-- plan --
-- Only those who are not admins would wait for it. Mapillary has blurred its photos already.
select image.id as image_id, jsonb_build_object('pixels', md5(blob)) as inputs
from nearby_image image
join source on source.id = source_id
where blob is not null and kind <> 'mapillary'
  and exists (select from token where role <> 'admin');

-- photo --
select image.blob, width, height, camera_model, case kind when 'mapillary' then '[]' else summary -> 'areas' end as areas
from image
join source on source.id = image.source_id
left join unit on (unit.image_id, stage) = (image.id, 'blur') and built_from ->> 'pixels' = md5(image.blob)
left join result on result.id = unit.result_id
where image.id = %(image)s and image.region_id = %(region)s;
